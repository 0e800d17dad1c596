"""Work on the warehouse as a whole: wide views, leftovers and moving."""
