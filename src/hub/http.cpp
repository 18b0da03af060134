#include "hub/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <memory>

#include "util/environment.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

struct Transfer {
  CURL* handle;
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr error;  // An exception must not unwind through libcurl.
};

std::size_t receive_header(char* data, std::size_t /*item_size*/, std::size_t size, void* user_data) {
  const std::string_view line(data, size);
  if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
    static_cast<Transfer*>(user_data)->response.headers[to_lower_ascii(line.substr(0, colon))] =
        trim(line.substr(colon + 1));
  }
  return size;
}

std::size_t receive_body(char* data, std::size_t /*item_size*/, std::size_t size, void* user_data) {
  Transfer& transfer = *static_cast<Transfer*>(user_data);
  long& status = transfer.response.status;
  curl_easy_getinfo(transfer.handle, CURLINFO_RESPONSE_CODE, &status);
  try {
    if (status == 200 || status == 206) transfer.request.on_body(transfer.response, {data, size});
    return size;
  } catch (...) {
    transfer.error = std::current_exception();
    return 0;
  }
}

std::string adopt_curl_string(char* text) {
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text != nullptr ? text : "";
}

/// Replaces curl_easy_perform, whose progress callback runs only once per second on an idle connection.
CURLcode perform_transfer(CURL* handle, const std::function<void()>& check_interrupt) {
  const auto destroy_multi = [handle](CURLM* multi) {
    curl_multi_remove_handle(multi, handle);
    curl_multi_cleanup(multi);
  };
  const std::unique_ptr<CURLM, decltype(destroy_multi)> multi(curl_multi_init(), destroy_multi);
  const auto check_code = [](CURLMcode code) {
    if (code != CURLM_OK) fail("libcurl failed: {}", curl_multi_strerror(code));
  };
  check_code(curl_multi_add_handle(multi.get(), handle));
  for (std::chrono::steady_clock::time_point next_check;;) {
    if (const auto now = std::chrono::steady_clock::now(); check_interrupt && now >= next_check) {
      check_interrupt();
      next_check = now + kPollInterval;
    }
    int count = 0;
    check_code(curl_multi_perform(multi.get(), &count));
    if (const CURLMsg* message = curl_multi_info_read(multi.get(), &count)) return message->data.result;
    check_code(curl_multi_poll(multi.get(), nullptr, 0, kPollInterval.count(), nullptr));
  }
}

}  // namespace

std::string HttpResponse::format_status() const {
  std::string message = get_header("x-error-message").substr(0, 500);
  // The server's text is printed to a terminal, so only printable ASCII is kept.
  std::erase_if(message, [](unsigned char character) { return character < ' ' || character > '~'; });
  return fmt::format("HTTP {}{}{}", status, message.empty() ? "" : ": ", message);
}

HttpResponse send_request(const HttpRequest& request) {
  if (!request.url.starts_with("http://") && !request.url.starts_with("https://")) {
    fail("{} is not an http or https URL", request.url);
  }
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* handle = owner.get();
  if (handle == nullptr) fail("cannot initialize libcurl");
  Transfer transfer{handle, request, {}, {}};

  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "gpt2/" GPT2_VERSION);
  curl_easy_setopt(handle, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, request.timeout_seconds.value_or(15));
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, request.timeout_seconds.value_or(60));
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  for (const char* name : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {  // Later ones take priority.
    if (const auto bundle = get_environment_variable(name)) curl_easy_setopt(handle, CURLOPT_CAINFO, bundle->c_str());
  }
  if (const auto directory = get_environment_variable("SSL_CERT_DIR"))
    curl_easy_setopt(handle, CURLOPT_CAPATH, directory->c_str());
  if (request.range_start > 0) curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", request.range_start).c_str());
  if (!request.token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }

  const CURLcode result = perform_transfer(handle, request.check_interrupt);
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
    fail("cannot verify the certificate of {} ({}); behind a proxy, set SSL_CERT_FILE to its certificates",
         get_origin(request.url), curl_easy_strerror(result));
  }
  if (result != CURLE_OK) fail<TransientError>("{}: {}", get_origin(request.url), curl_easy_strerror(result));
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  const char* redirect_url = nullptr;
  curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &redirect_url);
  if (redirect_url != nullptr) transfer.response.redirect_url = redirect_url;
  curl_off_t retry_after = 0;
  curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after);
  const std::string rate_limit = transfer.response.get_header("ratelimit");  // The Hub's format: "api";r=0;t=55
  if (const std::size_t offset = rate_limit.find(";t=");
      retry_after == 0 && transfer.response.status == 429 && offset != std::string::npos)
    std::from_chars(&rate_limit[offset + 3], rate_limit.data() + rate_limit.size(), retry_after);
  transfer.response.retry_after_seconds = std::max<long>(0, retry_after);
  return transfer.response;
}

std::string get_origin(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) fail("{} is not a valid URL", url);
  const auto get_part = [&](CURLUPart url_part) {
    char* text = nullptr;
    curl_url_get(parsed.get(), url_part, &text, CURLU_DEFAULT_PORT);
    return adopt_curl_string(text);
  };
  return fmt::format("{}://{}:{}", get_part(CURLUPART_SCHEME), get_part(CURLUPART_HOST), get_part(CURLUPART_PORT));
}

std::string escape_url(const std::string& text) {
  return adopt_curl_string(curl_easy_escape(nullptr, text.c_str(), static_cast<int>(text.size())));
}

}  // namespace gpt2
