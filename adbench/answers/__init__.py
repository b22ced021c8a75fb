"""Whether two versions give the same answer: read a result, compare two, and match weights."""
