package redislimit

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/mcpmount/mcpmount/ratelimit"
)

// The first comment of quota_charge.lua describes both scripts' arguments.
var (
	//go:embed quota_charge.lua
	quotaChargeScript string
	//go:embed quota_refund.lua
	quotaRefundScript string
)

// ChargeQuotas implements [ratelimit.QuotaStore], in one round trip.
func (s *Store) ChargeQuotas(ctx context.Context, charge ratelimit.QuotaCharge) ([]ratelimit.QuotaCount, error) {
	reply, err := s.runQuotaScript(ctx, s.quotaCharge, charge)
	if err != nil {
		return nil, err
	}
	if reply == "" {
		return nil, errors.New("redislimit: the charge was refunded before it arrived")
	}
	counts := make([]ratelimit.QuotaCount, 0, len(charge.Counters))
	for field := range strings.FieldsSeq(reply) {
		used, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("redislimit: reading a quota's count: %w", err)
		}
		counts = append(counts, ratelimit.QuotaCount{Used: max(used, 0), Full: used < 0})
	}
	return counts, nil
}

// RefundQuotas implements [ratelimit.QuotaStore], in one round trip.
func (s *Store) RefundQuotas(ctx context.Context, charge ratelimit.QuotaCharge) error {
	_, err := s.runQuotaScript(ctx, s.quotaRefund, charge)
	return err
}

// ReadQuotas implements [ratelimit.QuotaStore], in one round trip.
func (s *Store) ReadQuotas(ctx context.Context, counters []ratelimit.QuotaCounter) ([]int, error) {
	pipe, replies := s.client.Pipeline(), make([]*redis.SliceCmd, len(counters))
	for i, c := range counters {
		replies[i] = pipe.HMGet(ctx, s.quotaTable(c), string(c.Key[:])) // unlike HGET, it has no error for an absent key
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("redislimit: %w", err)
	}
	used := make([]int, len(counters))
	for i, reply := range replies {
		if text, found := reply.Val()[0].(string); found {
			var err error
			if used[i], err = strconv.Atoi(text); err != nil {
				return nil, fmt.Errorf("redislimit: reading a quota's count: %w", err)
			}
		}
	}
	return used, nil
}

func (s *Store) quotaTable(c ratelimit.QuotaCounter) string { return s.quotaPrefix + "used:" + c.Table }

func (s *Store) runQuotaScript(ctx context.Context, script *redis.Script, charge ratelimit.QuotaCharge) (string, error) {
	keys := []string{s.quotaPrefix + "receipt:" + charge.ID}
	args := []any{ratelimit.RefundWindow.Milliseconds(), charge.Cost}
	for _, c := range charge.Counters {
		keys = append(keys, s.quotaTable(c))
		// A lifetime, and not a time, so that Redis's clock need not agree with this one.
		args = append(args, c.Key[:], c.Size, c.MaxKeys, time.Until(c.Expiry).Milliseconds())
	}
	reply, err := script.Run(ctx, s.client, keys, args...).Text()
	if err != nil {
		return "", fmt.Errorf("redislimit: %w", err)
	}
	return reply, nil
}
