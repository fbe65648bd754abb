"""The arrays that ops take and give, of any library and in any memory."""
