parser_sources = files('../format_check.c', '../format_decode.c', '../format_lexer.c',
                       '../format_parse.c')
core_sources += parser_sources
headers += files('../format.h')
formats = []
foreach name : ['f32', 'f16', 'bf16', 'q8_0', 'q4_0', 'q5_0', 'q4_K', 'q5_K', 'q6_K']
  formats += files(name + '.format')
endforeach
