opexpand_tests(infer opexpand::opexpand)
