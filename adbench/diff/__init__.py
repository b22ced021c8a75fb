"""What differs between two versions, and which of it a case can reach."""
