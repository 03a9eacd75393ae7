# Evaluates each line of standard input, and replies with the seconds that it took and the numbers that it gave.
read_data <- function(path, n, p) {
  file <- file(path, "rb")
  on.exit(close(file))
  X <<- matrix(readBin(file, "double", n * p), n, p)
  y <<- readBin(file, "double", n)
  w <<- readBin(file, "double", n)
  NULL
}

set.seed(1)
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  call <- str2lang(line)
  reply <- tryCatch({
    began <- Sys.time()
    answer <- suppressWarnings(eval(call, globalenv()))
    c("done", sprintf("%.17g", c(as.numeric(Sys.time() - began, units = "secs"), answer)))
  }, packageNotFoundError = function(e) "missing", error = function(e) c("error", gsub("\n", " ", conditionMessage(e))))
  cat("\nreply", reply, "\n")
  flush(stdout())
}
