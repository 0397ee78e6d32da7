"""Private. The records that every layer shares: facts, rules, reasons and decisions."""

from msgspec.structs import replace

__all__ = ["replace"]
