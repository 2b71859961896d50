"""`opbench compare`: accounts for every case of two targets, and for the code that each ran."""
