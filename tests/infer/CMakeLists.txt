opexpand_tests(infer opexpand::infer opexpand::formats)
