"""GPU schedules: how work-groups and their threads share an algorithm."""
