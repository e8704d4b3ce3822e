"""One public function for each command: open the inputs, call the subject, write the result."""
