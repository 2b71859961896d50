"""The tools that are not part of a run: the doctor, the importer, and the analysts' queries."""
