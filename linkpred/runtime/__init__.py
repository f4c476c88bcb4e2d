"""Infrastructure that both packages share and that does not depend on graphs."""
