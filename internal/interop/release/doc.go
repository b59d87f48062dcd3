// Package release gets mcpmount as a user would, in modules outside the
// checkout. It runs the code of the README and of docs/getting-started.md, and the
// examples of earlier releases, whose source it also gives to other tests.
package release
