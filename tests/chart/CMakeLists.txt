kubenet_test(chart_tests LABEL chart LIBRARIES kubenet_ctl SOURCES chart_test.cpp)
