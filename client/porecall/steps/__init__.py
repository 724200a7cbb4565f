"""What is done to calls before they are written. `chain` puts the steps in order."""
