"""The numpy twin of every kernel: the same names and signatures, plain and slow."""
