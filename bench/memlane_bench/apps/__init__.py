"""`memlane bench run`: five whole applications, through memlane and through its peers."""
