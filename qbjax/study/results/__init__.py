"""A study's results: the rows of its trials, their store on the disk, and the summary that is made of them."""
