"""Text and gold in, verdict out. SymPy is imported only inside the killable worker."""
