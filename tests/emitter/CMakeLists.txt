opexpand_tests(emitter test_support)
