// Streams a model's answer to a question: chat MODEL QUESTION

#include <exception>
#include <iostream>
#include <octavo/octavo.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: chat MODEL QUESTION\n";
    return 2;
  }
  const octavo::LLM llm(argv[1], {{"max_model_len", 1024}});
  octavo::Reply reply = llm.chat({{"user", argv[2]}}, {{"temperature", 0}, {"max_tokens", 64}});
  while (reply.next()) std::cout << reply.new_text() << std::flush;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
