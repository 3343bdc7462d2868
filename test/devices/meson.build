subdir('rules')
subdir('simulator')
subdir('null')
