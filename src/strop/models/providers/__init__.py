"""Models behind HTTP APIs: where each is, how to reach it, and what its errors mean."""
