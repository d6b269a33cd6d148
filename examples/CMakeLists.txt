add_executable(jagged-demo demo.cpp)
target_link_libraries(jagged-demo PRIVATE jagged::jagged fmt::fmt)
