formats = []
foreach name : ['f32', 'f16', 'bf16', 'q8_0', 'q4_0', 'q5_0', 'q4_K', 'q5_K', 'q6_K',
                'q4_1', 'q5_1', 'q2_K', 'q3_K', 'q2_0', 'tq2_0', 'tq1_0', 'q1_0', 'iq4_nl',
                'iq4_xs', 'mxfp4', 'nvfp4', 'f8_e4m3', 'iq2_xxs', 'iq2_xs', 'iq2_s', 'iq3_xxs',
                'iq3_s', 'iq1_s', 'iq1_m']
  formats += files(name + '.format')
endforeach
