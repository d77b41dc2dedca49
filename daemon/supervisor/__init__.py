"""The supervisor process, which serves clients and stops the arm if the loop process cannot."""
