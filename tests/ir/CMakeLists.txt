opexpand_tests(ir opexpand::opexpand opexpand_boost)
