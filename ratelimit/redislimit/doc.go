// Package redislimit keeps the counts of package ratelimit in Redis 7 or later,
// or Valkey, so that limits and quotas hold across replicas.
//
// Each decision of a limit is made in one atomic script on Redis's own clock: one round
// trip however many limits apply, which concurrent requests share. The answers
// and headers are those of the store in memory. Keys carry a version, all
// expire, and hold callers only as digests.
//
// A charge to quotas is one atomic script as well, in a round trip of its own. Its
// period follows the replica's clock. To keep those counts when Redis restarts,
// turn on its append-only file.
//
// What happens while Redis is slow or down is set in [ratelimit.Config] and
// [ratelimit.QuotasConfig].
package redislimit
