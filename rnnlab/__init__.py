"""All that does not depend on which recurrent cell is used."""
