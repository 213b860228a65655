"""Plain frozen data. Every view renders these, so no two views can disagree."""
