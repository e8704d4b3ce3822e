"""From centres to outlines, and from outlines to numbers. Arrays in, arrays out; any rank."""
