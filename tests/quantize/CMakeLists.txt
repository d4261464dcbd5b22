opexpand_tests(quantize test_support)
