"""`memwarden doctor`: what `serve` or a caller would need, tried and left unchanged."""
