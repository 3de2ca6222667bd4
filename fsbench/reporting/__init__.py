"""Tables, comparisons, figures and the report, all rebuilt from records."""
