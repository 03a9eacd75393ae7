"""The search and the descent that the S-, MM-, CM- and tau-estimates share."""
