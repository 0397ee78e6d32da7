"""KAI: its Queue, its PodGroup, and its labels and priorities."""
