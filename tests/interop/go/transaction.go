package main

import (
	"strings"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var transactionCases = cases{
	"transaction.decided-at-once":       decidedAtOnce,
	"transaction.decided-by-check-back": decidedByCheckBack,
}

// ledger reads a body such as "unknown, commit" as the first decision and the answer to check-backs.
type ledger struct {
	checked atomic.Bool
}

var decisions = map[string]primitive.LocalTransactionState{
	"commit":   primitive.CommitMessageState,
	"rollback": primitive.RollbackMessageState,
	"unknown":  primitive.UnkonwnState,
}

func (*ledger) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	first, _, _ := strings.Cut(string(message.Body), ", ")
	return decisions[first]
}

func (l *ledger) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	l.checked.Store(true)
	_, answer, _ := strings.Cut(string(message.Body), ", ")
	return decisions[answer]
}

// startTransactions returns a function that sends a body in a transaction.
func (t *T) startTransactions(listener *ledger) func(body string) {
	t.createTopic(1)
	sender := must(rocketmq.NewTransactionProducer(listener, t.producerOptions()...))
	succeed(sender.Start())
	return func(body string) {
		equal("send status", primitive.SendOK, must(sender.SendMessageInTransaction(background, t.message(body))).Status)
	}
}

func decidedAtOnce(t *T) {
	send := t.startTransactions(&ledger{})
	send("rollback, unknown")
	send("commit, unknown")
	t.startMember(subscription{}).awaitBodies("commit, unknown")
}

func decidedByCheckBack(t *T) {
	listener := &ledger{}
	send := t.startTransactions(listener)
	// The heartbeat that makes the producer known can take 30 s, which outlasts a transaction's checks.
	eventually(func() {
		send("unknown, rollback")
		within(8*time.Second, func() { that(listener.checked.Load(), "the broker did not check back") })
	})

	send("unknown, commit")
	t.startMember(subscription{}).awaitBodies("unknown, commit")
}
