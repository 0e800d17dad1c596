"""Work on the warehouse as a whole: wide views, the published copy, leftovers and moving."""
