opexpand_tests(rule_tester test_support)
add_test(NAME builtin_rules COMMAND opexpand_cli rules --test)
