"""Private. The records that all layers share: facts, reasons and decisions."""
