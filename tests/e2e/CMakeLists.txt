kubenet_test(e2e_tests LABEL e2e SOURCES lab_test.cpp)
