"""Pure: the profiles or plain loops of two sides in, the causes of their difference out."""
