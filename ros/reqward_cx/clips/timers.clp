; Reqward's rl-timer, for the CLIPS-Executive. Load it there before a world that uses timers.
; It needs the (time ?now) facts of the executive plugin's assert_time.

(deftemplate rl-timer
  (slot id)
  (slot seconds (type NUMBER) (default ?NONE))
  (slot since (default-dynamic (now)))
  (slot due (allowed-values FALSE TRUE)))

(defrule rl-timer-goes-off
  ?timer <- (rl-timer (since ?since) (seconds ?seconds) (due FALSE))
  (time ?now&:(>= ?now (+ ?since ?seconds)))
  =>
  (modify ?timer (due TRUE)))
