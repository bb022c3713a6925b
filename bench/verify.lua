-- A wrk script. Its arguments are the JSON to post and the exact answer to expect.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.body = args[1]
  expected, right, wrong = args[2], 0, 0
end

function response(status, _, body)
  if status == 200 and body == expected then
    right = right + 1
  else
    wrong = wrong + 1
  end
end

function done(summary)
  local errors = summary.errors
  local right, failures = 0, errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    right = right + thread:get("right")
    failures = failures + thread:get("wrong")
  end
  local line = '{"right": %d, "failures": %d, "seconds": %f}'
  print(line:format(right, failures, summary.duration / 1e6))
end
