opexpand_folder(rules OPTIMIZE 1 PUBLIC opexpand::expander)
