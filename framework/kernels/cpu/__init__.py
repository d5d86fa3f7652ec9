"""CPU schedules: vectors, register tiles and work items, rendered through LLVM."""
