"""Index notation to tensor IR: `parse` needs the text alone, `elaborate` the types of its inputs too."""
