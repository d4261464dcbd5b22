opexpand_tests(ir opexpand::ir opexpand_boost)
