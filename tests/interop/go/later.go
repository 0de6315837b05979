package main

import (
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

var laterCases = cases{
	"retry.dead-letter-at-limit": deadLetterAtLimit,
	"delay.by-level":             delayByLevel,
	"timer.at-time":              timerAtTime,
}

func deadLetterAtLimit(t *T) {
	t.createTopic(1)
	sent := t.send(t.message("poison").WithTag("tag"))
	deliveries := t.startMember(subscription{
		options: []consumer.Option{consumer.WithMaxReconsumeTimes(2)},
		handle:  func(delivery) consumer.ConsumeResult { return consumer.ConsumeRetryLater },
	}).await(3)

	// Retries begin at the third delay level.
	for i, delay := range []time.Duration{3 * time.Second, 5 * time.Second} {
		retry := deliveries[i+1]
		notBefore("a retry", deliveries[i].at.Add(delay), retry.at)
		equal("retry count", int32(i+1), retry.retries)
		equal("unique id", sent.MsgID, retry.MsgId)
	}

	deadLetters := "%DLQ%" + t.group
	t.awaitRoute(deadLetters, 1)
	dead := t.startMember(subscription{topic: deadLetters, group: t.newName()}).await(1)[0]
	equal("body", "poison", string(dead.Body))
	equal("tag", "tag", dead.GetTags())
}

func delayByLevel(t *T) {
	t.createTopic(1)
	m := t.startMember(subscription{})
	due := time.Now().Add(8 * time.Second)
	t.send(t.message("delayed").WithDelayTimeLevel(5))
	notBefore("the message", due, m.await(1)[0].at)
}

func timerAtTime(t *T) {
	t.createTopic(1)
	m := t.startMember(subscription{})
	due := time.Now().Add(7500 * time.Millisecond)
	t.send(t.message("timed").WithDelayTimestamp(due))

	delivered := m.await(1)[0]
	t.differsOnApache("it rounds timers down to the second")
	notBefore("the timer", due, delivered.at)
}
