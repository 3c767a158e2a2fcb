"""The parts of the npm resolver: reading a project, laying out its tree with npm, and pinning that tree."""
