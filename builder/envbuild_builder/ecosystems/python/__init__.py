"""The parts of the Python resolver: reading what a project asks for, what an index offers, and solving."""
