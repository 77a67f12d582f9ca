"""All that calls torch's undocumented CPU operators, behind one self-test."""
