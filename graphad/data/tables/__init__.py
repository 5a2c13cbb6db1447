"""Tables as people save them: finding the header, the rows and the numbers."""
